<View className="reading-screen task-{{ task }}" idAttr="version-{{ version }}">
  <Style>
    .work { display: flex; gap: 12px; align-items: flex-start; }
    .picture { flex: 0 1 calc(100vh - 130px); min-width: 0; position: relative; }
    .beside { flex: 1 1 320px; min-width: 280px; }
    .instruction h3 { font-size: 15px; line-height: 20px; margin: 0 0 4px !important; }
    .banner h2 { font-size: 17px; line-height: 22px; font-weight: 700; margin: 0 0 6px !important; padding: 6px 10px; color: #000; background: #ffb300; }
    .banner h2:empty { display: none; }
    .neighbours { display: flex; gap: 8px; margin-top: 8px; }
    .neighbours figure { flex: 1; margin: 0; }
    .neighbours img { width: 100%; }
  </Style>
  <View className="work">
    <View className="picture">
{# maxWidth reserves the toolbar's width. Without it, a frame opens zoomed in and cropped. #}
      <Image name="image" {{ 'valueList="$images"' | safe if task.spec.reads_whole_cines else 'value="$image"' | safe }} maxWidth="calc(100% - 50px)" maxHeight="calc(100vh - 180px)" zoom="true" zoomControl="true" brightnessControl="true" contrastControl="true"/>
    </View>
    <View className="beside">
      <View className="banner"><Header value="$banner" size="3"/></View>
      <View className="instruction"><Header value="{{ task.spec.instruction }}" size="4"/></View>
      <Text name="note" value="$note" selectionEnabled="false"/>
      <View className="controls">
{% if task.spec.control == "choice" %}
        <Choices name="lesion" toName="image" choice="single-radio" required="true">
          <Choice value="lesion"/>
          <Choice value="no lesion"/>
          <Choice value="unusable" hotkey="x"/>
        </Choices>
{% elif task.spec.control == "brush" %}
        <BrushLabels name="{{ task if task.spec.labels_slices else "brush" }}" toName="image" smart="false">
  {% for label, colour in colours.items() %}
          <Label value="{{ label }}" background="{{ colour }}"/>
  {% endfor %}
        </BrushLabels>
{% else %}
        <PolygonLabels name="polygon" toName="image" strokeWidth="2" pointSize="small" opacity="0.15" smart="false">
  {% for label, colour in colours.items() %}
    {% if task == "segments" %}
          <Label value="{{ label }}" html="{{ segment_names[label] }} ({{ label }})" background="{{ colour }}"/>
    {% else %}
          <Label value="{{ label }}" background="#ff4d4f"/>
    {% endif %}
  {% endfor %}
        </PolygonLabels>
{% endif %}
{% if task.spec.control != "choice" %}
        <Choices name="frame_quality" toName="image" choice="single" layout="inline"{{ ' perItem="true"' | safe if task.spec.reads_whole_cines else "" }}>
          <Choice value="This {{ "slice" if task.spec.labels_slices else "frame" }} is unusable" alias="unusable" hotkey="x"/>
        </Choices>
{% endif %}
{% if task == "stenosis" %}
{% include "lesion_controls.xml" %}

        <KeyPoint name="prompt_point" toName="image" smart="true" smartOnly="true"/>
        <Rectangle name="prompt_box" toName="image" smart="true" smartOnly="true"/>
{% endif %}
      </View>
      <HyperText name="cine" value="$cine" inline="true" selectionEnabled="false"/>
    </View>
  </View>
</View>
