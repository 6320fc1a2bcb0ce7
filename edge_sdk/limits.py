"""Limits on what peers and users may bring. Past them, input is refused before memory is taken for it."""

PARAMETERS = 50_000_000
MESSAGE_BYTES = 256 * 2**20
PART_BYTES = 96 * 2**10
PACKET_BYTES = 2**20
"""A larger MQTT message is acknowledged and dropped as it arrives."""
PARTS = 65_536
TABLE_COLUMNS = 4_096
DEVICES = 200_000
MESSAGES_A_SECOND = 2_000
"""From one device, sustained; a burst may be twice as many."""
CLASSES = 1_000
ARRAY_BYTES = 8 * 2**30
"""One IDX or .npz file, unpacked."""
LINE_CHARACTERS = 2**20
"""One line of a table, or one message of readings."""
