"""The device: a state machine without I/O, what it stores, and the loop that runs it on MQTT."""
