<View visibleWhen="region-selected" className="lesion-controls">
  <View className="field">
    <Header value="Your %" size="5"/>
    <Number name="reader_percent" toName="image" perRegion="true" min="0" max="100"/>
  </View>
  <View className="field">
    <Header value="Segment" size="5"/>
    <Choices name="reader_segment" toName="image" perRegion="true" layout="select">
{% for segment, name in segment_names.items() %}
      <Choice value="{{ name }} ({{ segment }})" alias="{{ segment }}"/>
{% endfor %}
    </Choices>
  </View>
{% for name, choices in attributes.items() %}
  <View className="field">
    <Header value="{{ name[0] | upper }}{{ name[1:] | replace("_", " ") }}" size="5"/>
    <Choices name="attribute_{{ name }}" toName="image" perRegion="true" layout="select">
  {% for choice in choices %}
      <Choice value="{{ choice }}"/>
  {% endfor %}
    </Choices>
  </View>
{% endfor %}
  <Choices name="grade" toName="image" perRegion="true" choice="single" layout="inline">
{% for grade in grades %}
    <Choice value="{{ "Total occlusion" if loop.last else grade.caption }}" alias="{{ grade }}" hotkey="{{ loop.index + 1 }}"/>
{% endfor %}
  </Choices>
  <Choices name="is_stent" toName="image" perRegion="true" choice="single" layout="inline">
    <Choice value="Stent" alias="stent" hotkey="s"/>
  </Choices>
</View>
