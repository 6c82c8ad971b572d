"""Takes each plugin through the stages from found to program run, and says what to do."""
