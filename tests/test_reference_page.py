from scripts import generate_reference


def test_the_operator_page_is_current():
    current = generate_reference.PAGE.read_text(encoding="utf-8") == generate_reference.page()
    assert current, "run: python scripts/generate_reference.py"
