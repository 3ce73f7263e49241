"""Label configs, and the conversion of regions to a project's own tool and label names."""

import re

import pytest

from backend.label_config.controls import LabelControl
from backend.label_config.parser import infer_external_task, parse_label_config
from backend.label_config.rendering import render_label_config
from backend.label_config.upgrading import merge_label_configs
from backend.label_mapping import parse_label_options
from backend.messages import PredictionPayload
from learners.errors import UserError
from learners.metrics.frame_scores import compute_region_dice
from learners.regions import Author, Grade, Region
from learners.shapes import Box
from learners.tasks import Task
from tests.support.configs import RELEASED_CONFIG
from tests.support.factories import make_lesion

SIZE_HW = (64, 96)
STENOSIS_CONTROL = LabelControl.from_config(render_label_config(Task.STENOSIS), Task.STENOSIS)


def build_config(tool, *labels):
    options = "".join(f'<Label value="{label}"/>' for label in labels)
    control = f'<{tool} name="marks" toName="xray">{options}</{tool}>'
    return f'<View><Image name="xray" value="$url"/>{control}</View>'


def build_external_control(label_config, label_mapping):
    task = infer_external_task(label_config, label_mapping)
    return LabelControl.from_config(label_config, task, label_mapping)


@pytest.mark.parametrize("task", Task)
def test_managed_configs_round_trip_their_regions(task):
    labels = task.labels or ("aorta", 'a "<b>" & more', "lesion")
    control = LabelControl.from_config(render_label_config(task, labels), task)
    regions = {"a": Region(labels[-1], Box(0, 0, 96, 64))}
    [parsed_region] = control.parse_annotation(
        control.serialize_annotation(PredictionPayload(regions, SIZE_HW)), SIZE_HW
    ).regions.values()
    assert (control.task, parsed_region.label, parsed_region.shape.geometry().area) == (
        task,
        labels[-1],
        96 * 64,
    )


@pytest.mark.parametrize("tool", ["PolygonLabels", "BrushLabels", "RectangleLabels"])
def test_regions_use_an_external_projects_tool_and_label_names(tool):
    label_config = build_config(tool, "Catheter", "No lesion", "Narrowing &lt;b&gt;")
    control = build_external_control(
        label_config, {"Narrowing <b>": "stenosis", "Catheter": "ignore"}
    )
    [item] = control.serialize_prediction(
        PredictionPayload({"a": make_lesion(score=0.5)}, SIZE_HW), "v"
    )["result"]
    assert (item["from_name"], item["to_name"], item["value"][tool.lower()]) == (
        "marks",
        "xray",
        ["Narrowing <b>"],
    )
    catheter = {**item, "id": "b", "value": {**item["value"], tool.lower(): ["Catheter"]}}
    [parsed_region] = control.parse_annotation([item, catheter], SIZE_HW).regions.values()
    assert (
        parsed_region.label,
        compute_region_dice((parsed_region,), (make_lesion(),), SIZE_HW),
    ) == ("stenosis", 1)


@pytest.mark.parametrize(
    "labels",
    [
        ("Enge", "Kalk"),
        ("no_stenosis", "Normal - no stenosis", "stenosis &lt;50%"),
        ("Stenosis", "Mild stenosis"),
        ("Stenosis", "Total occlusion"),
        ("keine Stenose", "Stenose"),
        ("Vessel", "Lesion"),
        ("no vessel", "non-artery"),
    ],
)
def test_ambiguous_label_names_require_a_mapping(labels):
    with pytest.raises(UserError, match=f"--label which is a stenosis: '{labels[0]}'"):
        infer_external_task(build_config("PolygonLabels", *labels), {})


def test_predictions_use_the_stenosis_label_and_other_labels_keep_their_meaning():
    labels = ("no_stenosis", "Normal - no stenosis", "stenosis &lt;50%", "stenosis >=50%")
    label_mapping = parse_label_options(["stenosis <50%=mild", "stenosis >=50%"])
    control = build_external_control(build_config("PolygonLabels", *labels), label_mapping)
    [item] = control.serialize_annotation(PredictionPayload({"a": make_lesion()}, SIZE_HW))
    assert item["value"]["polygonlabels"] == ["stenosis >=50%"]
    items = [
        {**item, "id": name, "value": {**item["value"], "polygonlabels": [name]}}
        for name in ("no_stenosis", "Normal - no stenosis", "stenosis <50%", "stenosis >=50%")
    ]
    parsed = control.parse_annotation(items, SIZE_HW)
    assert parsed.faults == []
    assert {name: region.is_mild for name, region in parsed.regions.items()} == {
        "stenosis <50%": True,
        "stenosis >=50%": False,
    }


def test_parse_label_options_rejects_an_unknown_meaning():
    with pytest.raises(UserError, match="'ignor' is not one of stenosis, mild"):
        parse_label_options(["Kalk=ignor"])


def test_added_label_does_not_change_the_task():
    control = LabelControl.from_config(
        render_label_config(Task.VESSELS, ("vessel", "Lesion")), Task.VESSELS
    )
    [item] = control.serialize_annotation(
        PredictionPayload({"a": Region("vessel", Box(0, 0, 9, 9))}, SIZE_HW)
    )
    assert control.parse_annotation([item], SIZE_HW).regions["a"].label == "vessel"
    item["value"]["brushlabels"] = ["Lesion"]
    assert control.parse_annotation([item], SIZE_HW).faults == [
        "label 'Lesion' has no meaning in the vessels task"
    ]


def make_item(kind, from_name="polygon", to_name="image", item_id="x", **value):
    return {"id": item_id, "from_name": from_name, "to_name": to_name, "type": kind, "value": value}


POINTS = [[60, 60], [90, 60], [90, 90]]
OUTLINE = make_item("polygonlabels", points=POINTS, polygonlabels=["stenosis"])
UNKNOWN_MARKS = {
    "no label": [make_item("polygon", points=POINTS)],
    "ellipse": [make_item("ellipselabels", x=70, y=70, ellipselabels=["stenosis"])],
    "key point": [make_item("keypointlabels", x=70, y=70, keypointlabels=["stenosis"])],
    "unknown label": [make_item("polygonlabels", points=POINTS, polygonlabels=["total occlusion"])],
    "unreadable": [make_item("choices", "quality", choices=["unreadable"])],
    "unknown choice": [make_item("choices", "quality", choices=["nicht beurteilbar"])],
    "taxonomy": [make_item("taxonomy", "finding", taxonomy=[["LAD", "occluded"]])],
    "unknown attribute": [OUTLINE, make_item("choices", "severity", choices=["slight"])],
    "two grades": [OUTLINE, make_item("choices", "grade", choices=["p0_20", "p99"])],
    "contradiction": [OUTLINE, make_item("choices", "all", item_id="y", choices=["No stenosis"])],
    "percentage against its grade": [
        OUTLINE,
        make_item("choices", "grade", choices=["p100"]),
        make_item("number", "reader_percent", number=40),
    ],
    "percentage above 100": [OUTLINE, make_item("number", "reader_percent", number=700)],
    "unknown segment": [OUTLINE, make_item("choices", "reader_segment", choices=["99"])],
    "click": [make_item("keypoint", "prompt_point", x=70, y=70, width=1)],
}


@pytest.mark.parametrize("mark", UNKNOWN_MARKS)
@pytest.mark.parametrize("regions", [{}, {"a": make_lesion()}], ids=["alone", "beside an outline"])
def test_unknown_mark_is_a_fault(mark, regions):
    items = STENOSIS_CONTROL.serialize_annotation(PredictionPayload(regions, SIZE_HW))
    assert STENOSIS_CONTROL.parse_annotation(items, SIZE_HW).faults == []
    assert len(STENOSIS_CONTROL.parse_annotation(items + UNKNOWN_MARKS[mark], SIZE_HW).faults) == 1


@pytest.mark.parametrize(
    "item",
    [
        make_item("textarea", "comment", text=["cannot judge the LAD"]),
        make_item("choices", "finding", choices=["Stenosis"]),
        make_item("choices", "finding", choices=["lesion"]),
        {**OUTLINE, "id": "y", "to_name": "second_image"},
        {**OUTLINE, "id": "y", "item_index": 1},
    ],
)
def test_mark_without_an_outline_on_the_frame_is_not_a_negative(item):
    parsed = STENOSIS_CONTROL.parse_annotation([item], SIZE_HW)
    assert (parsed.regions, len(parsed.faults)) == ({}, 1)
    parsed = STENOSIS_CONTROL.parse_annotation(
        [
            item,
            *STENOSIS_CONTROL.serialize_annotation(
                PredictionPayload({"a": make_lesion()}, SIZE_HW)
            ),
        ],
        SIZE_HW,
    )
    assert (list(parsed.regions), parsed.faults) == (["a"], [])


def test_ignored_names_are_not_faults_and_do_not_hide_a_stenosis():
    label_mapping = parse_label_options(["stent=ignore", "quality=ignore"])
    control = LabelControl.from_config(
        render_label_config(Task.STENOSIS), Task.STENOSIS, label_mapping
    )
    items = [
        make_item("polygonlabels", points=POINTS, polygonlabels=["stent", "stenosis"]),
        make_item("ellipselabels", item_id="y", x=1, y=1, ellipselabels=["stent"]),
        make_item("choices", "quality", item_id="z", choices=["good"]),
    ]
    parsed = control.parse_annotation(items, SIZE_HW)
    assert (list(parsed.regions), parsed.faults) == (["x"], [])


def test_leftover_prompt_is_a_lesion_unless_it_has_an_outline():
    box = make_item("rectangle", "prompt_box", item_id="b", x=50, y=50, width=50, height=50)
    click = make_item("keypoint", "prompt_point", item_id="c", x=85, y=70, width=1)
    assert STENOSIS_CONTROL.parse_annotation([box], SIZE_HW).regions == {
        "b": Region("stenosis", Box(48, 32, 96, 64))
    }
    parsed = STENOSIS_CONTROL.parse_annotation([box, click, OUTLINE], SIZE_HW)
    assert (list(parsed.regions), parsed.faults) == (["x"], [])


def test_merge_label_configs_keeps_the_owners_additions_and_hides_removed_attributes():
    with_attribute = render_label_config(Task.STENOSIS, attributes={"thrombus": ["yes"]})
    upgraded = merge_label_configs(RELEASED_CONFIG, with_attribute)
    assert parse_label_config(upgraded).version == parse_label_config(with_attribute).version
    assert "just submit" not in upgraded
    merged = merge_label_configs(upgraded, render_label_config(Task.STENOSIS))
    assert parse_label_config(merged).version == STENOSIS_CONTROL.config_version
    assert {"dissection", "remarks", "yes"} <= set(parse_label_config(merged).names)
    assert ("Remarks" in merged, "Thrombus" in merged) == (True, False)
    assert '"display: none"><Choices name="attribute_thrombus"' in merged


def test_segments_have_distinct_colours():
    colours = re.findall(r'background="(#\w{6})"', render_label_config(Task.SEGMENTS))
    assert len(set(colours)) == len(Task.SEGMENTS.labels)


def test_reader_values_round_trip_unless_the_config_lacks_them():
    config = render_label_config(Task.STENOSIS, attributes={"calcification": ["severe"]})
    control = LabelControl.from_config(config, Task.STENOSIS)
    values = {"grade": Grade.P70_90, "reader_percent": 72, "is_stent": True, "segment": "2"}
    attributes = {"calcification": "severe", "thrombus": "yes"}
    region = make_lesion(**values, segment_author=Author.PERSON, attributes=attributes)
    items = control.serialize_annotation(PredictionPayload({"a": region}, SIZE_HW))
    [parsed] = control.parse_annotation(items, SIZE_HW).regions.values()
    assert {name: getattr(parsed, name) for name in values} == values
    assert (parsed.segment_author, parsed.attributes) == (
        Author.PERSON,
        {"calcification": "severe"},
    )


def test_prediction_shows_no_score_and_prefills_no_control():
    payload = PredictionPayload({"a": make_lesion(score=0.8, segment="2")}, SIZE_HW)
    [item] = STENOSIS_CONTROL.serialize_prediction(payload, "v")["result"]
    assert not {"score", "meta"} & item.keys()


@pytest.mark.parametrize(
    ("meta", "expected_percent"),
    [({"text": [" 80 %"]}, 80), ({"text": ["22% (p20_50)"]}, None), ({"text": 5}, None)],
)
def test_percentage_typed_under_info_is_the_readers(meta, expected_percent):
    parsed = STENOSIS_CONTROL.parse_annotation([{**OUTLINE, "meta": meta}], SIZE_HW)
    assert parsed.regions["x"].reader_percent == expected_percent


@pytest.mark.parametrize(
    "text", ["", "<View>", "<View/>", '<!DOCTYPE a [<!ENTITY b "c">]><View>&b;</View>']
)
def test_config_without_a_usable_tool_is_rejected(text):
    with pytest.raises(UserError, match="labelling config"):
        infer_external_task(text, {})


@pytest.mark.parametrize("task", [task for task in Task if task.spec.labels_slices])
def test_infer_external_task_rejects_a_copy_of_a_slice_config(task):
    with pytest.raises(UserError, match=f"annotator up --task {task}"):
        infer_external_task(render_label_config(task, ["vessel"]), {})
