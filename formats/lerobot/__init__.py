"""LeRobot's datasets of robot episodes."""
