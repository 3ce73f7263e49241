import pytest

from annotator.ingestion.origins.file_names import get_stem, is_safe_stem, parse_public_stem


@pytest.mark.parametrize(
    "stem", ["17", "00034", "frame_0012", "IMG 3", "p12_v5_00034", "14_029_7_0071", "case_001_0000"]
)
def test_is_safe_stem_accepts_counters_and_public_names(stem):
    assert is_safe_stem(stem)


@pytest.mark.parametrize(
    "stem",
    [
        *(
            "",
            "smith",
            "smith5",
            "Li_2",
            "J_S_12",
            "müller",
            "张伟_1",
            "mrn4711",
            "47110",
            "A123456",
        ),
        *("1950-02-03", "03_02_50", "img_1950_02", "20270110", "p12_v5_00034_smith", "1.2.840.1"),
    ],
)
def test_is_safe_stem_rejects_names_dates_and_record_numbers(stem):
    assert not is_safe_stem(stem)


@pytest.mark.parametrize(
    ("file_name", "expected"),
    [
        ("p12_v5_00034.png", ("p12", "p12_v5")),
        ("14_029_7_0071_bmp.rf.0a1b2c3d4e.jpg", ("14_029", "14_029_7")),
        ("0a1b2c3d-p7_v1_00002.jpg", ("p7", "p7_v1")),
        ("14_02_1950.png", None),
    ],
)
def test_parse_public_stem_ignores_the_affixes_of_labelling_tools(file_name, expected):
    assert parse_public_stem(get_stem(file_name)) == expected


@pytest.mark.parametrize("stem", ["Gray_1", "rao12", "IM_3", "Key", "Case_7", "j_case_1"])
def test_is_safe_stem_rejects_data_words_that_are_surnames(stem):
    assert not is_safe_stem(stem)
