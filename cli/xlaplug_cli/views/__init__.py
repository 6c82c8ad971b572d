"""How each command's result looks to a person."""
