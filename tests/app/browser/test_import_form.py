import pytest

from tests.support.browser import press, screens, see


@pytest.mark.parametrize("screen", screens("phone"))
def test_the_import_page_is_accessible_with_its_errors(site, page, inspect):
    page.goto(site.sign_in_link())
    press(page, "Sign in")
    press(page, "Import a study")

    table = {"name": "t.csv", "mimeType": "text/csv", "buffer": b"arm,quality\nbaseline,-99\n"}
    page.get_by_label("Table", exact=True).set_input_files(table)
    press(page, "Download the report")
    see(page, "'-99' is out of range")
    inspect("import-refused")
