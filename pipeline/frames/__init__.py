"""The steps of episodes, as the rows of a source."""
