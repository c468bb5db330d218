"""What a .tflite file holds, and inputs for it."""
