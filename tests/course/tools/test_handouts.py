from tutlib.course.tools import notebooks


def test_handouts_keep_code_and_omit_solutions(tmp_path, tutlib):
    for _ in range(2):
        assert tutlib("handout", "--out", tmp_path).exit_code == 0
    for path in notebooks.find_lessons():
        lesson = notebooks.read_notebook(path)
        handout = notebooks.read_notebook(tmp_path / path.name)
        assert notebooks.compute_code_hash(handout) == notebooks.compute_code_hash(lesson)
        for cell in handout.cells:
            assert "<details>" not in cell.source
            assert not cell.get("outputs")

    edited_path = tmp_path / path.name
    edited_path.write_text("my work")
    assert tutlib("handout", "--out", tmp_path).exit_code == 1
    assert edited_path.read_text() == "my work"
