"""The steps, by what they work on. Their names and arguments are big_vision's."""
