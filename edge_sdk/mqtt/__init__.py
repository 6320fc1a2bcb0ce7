"""The edge around paho-mqtt."""
