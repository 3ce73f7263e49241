"""The stenosis config of version 0.3.0, with a label and a control that an owner added."""

RELEASED_CONFIG = """<View>
  <Header value="Outline each narrowing of 50% or more. If there is none, just submit." size="4"/>
  <View className="work">
    <View className="picture"><Image name="image" value="$image"/></View>
    <View className="beside">
      <Text name="note" value="$note"/>
      <PolygonLabels name="polygon" toName="image">
        <Label value="stenosis"/><Label value="dissection"/>
      </PolygonLabels>
      <View visibleWhen="region-selected">
        <Header value="Grade, if not as measured" size="5"/>
        <Choices name="grade" toName="image" perRegion="true" choice="single">
          <Choice value="20-49%" alias="p20_50"/><Choice value="70-89%" alias="p70_90"/>
        </Choices>
      </View>
      <View><Header value="Remarks"/><TextArea name="remarks" toName="image"/></View>
      <KeyPoint name="prompt_point" toName="image" smart="true" smartOnly="true"/>
      <Rectangle name="prompt_box" toName="image" smart="true" smartOnly="true"/>
      <HyperText name="cine" value="$cine" inline="true" selectionEnabled="false"/>
    </View>
  </View>
</View>"""
