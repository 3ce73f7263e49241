<View>
  <Image name="image" value="$image" zoom="true" zoomControl="true"/>
{% for tag, name in tools %}
  <{{ tag }} name="{{ name }}" toName="image">
  {% for label in labels %}
    <Label value="{{ label }}"/>
  {% endfor %}
  </{{ tag }}>
{% endfor %}
{% if task.spec.control == "choice" %}
  <Choices name="lesion" toName="image" choice="single-radio" required="true">
    <Choice value="lesion"/>
    <Choice value="no lesion"/>
  </Choices>
{% elif task == "stenosis" %}
{% include "lesion_controls.xml" %}

{% endif %}
</View>
