import json

import savings_kit as sk


def test_one_note_names_what_each_file_left_unread(saved):
    paths = []
    for arm in ("baseline", "new"):
        for case in range(3):
            run = {"case": case, "arm": arm, "passed": True, "cost": 1, "tools": {f"token_tool_{case}": 1}}
            paths.append(saved(json.dumps(run), f"{case}{arm}.json"))
    [note] = [each.text for each in sk.compare(paths).findings if each.code == "columns_not_read"]
    assert "'tools.token_tool_0', 'tools.token_tool_1', 'tools.token_tool_2'." in note


def test_one_note_names_every_file_that_is_not_utf8(tmp_path):
    paths = [tmp_path / "baseline.csv", tmp_path / "new.csv"]
    for path in paths:
        path.write_bytes(f"case,arm,passed,cost\ncaf\xe9,{path.stem},true,1\n".encode("cp1252"))
    [note] = [each.text for each in sk.compare(paths).findings if each.code == "not_utf8"]
    assert "'baseline.csv', 'new.csv'" in note
