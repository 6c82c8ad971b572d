import pytest

from support.page_reports import check_report
from xlaplug._compare.page import write_page
from xlaplug.errors import FailedPreconditionError


def test_the_page_is_one_file_in_a_folder_that_is_made(tmp_path):
    write_page(check_report(), str(tmp_path / "new/report.html"))
    (page,) = (tmp_path / "new").iterdir()
    assert page.read_text().startswith("<!DOCTYPE html>")


def test_a_place_that_cannot_be_written_is_an_error_with_a_next_step(tmp_path):
    (tmp_path / "file").write_text("kept")
    with pytest.raises(FailedPreconditionError, match="Cannot write") as raised:
        write_page(check_report(), str(tmp_path / "file/report.html"))
    assert raised.value.hint == "Choose another place."
    assert (tmp_path / "file").read_text() == "kept"
