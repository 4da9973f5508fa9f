"""Page selection, feedback and plan refresh within one worker. The entry point is engine.py."""
