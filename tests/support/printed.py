"""Reading what the engine prints."""

import re

ENTRY_ID = r"R\d{3,}(?:[a-z][a-z0-9]{3})?-E\d+"


def ids(told):
    """The entries that a brief or a reminder has a line for."""
    return re.findall(rf"(?m)^ *({ENTRY_ID}) ", told)


def labels_in(told, id):
    """The labels of an entry's line, as they are printed."""
    line = re.search(rf"(?m)^ *{id} (?:\((.*?)\) )?", told)
    assert line, told
    return line[1] or ""


def asks_in(brief):
    return re.findall(r"(?m)^- (.*)", brief.partition("JUDGMENT NEEDED:")[2])
