"""Why a connection failed, in words that say what to fix."""

import socket
import ssl

from edge_sdk.mqtt.address import PASSWORD_VARIABLE, Broker

NOT_MQTT = "what answers there is not an MQTT server: check the port and the scheme"


def describe(error: Exception, broker: Broker) -> str:
    match error:
        case socket.gaierror():
            return f"DNS cannot resolve {broker.host} ({error.strerror})"
        case ConnectionRefusedError():
            return "connection refused: is the broker running, and on that port?"
        case TimeoutError():
            return "timeout: check the address, the network and any firewall"
        case ssl.SSLCertVerificationError():
            dated = "expired" in error.verify_message or "not yet valid" in error.verify_message
            advice = "check its dates and this machine's clock" if dated else "check --ca and the host name"
            return f"its TLS certificate is not trusted ({error.verify_message.rstrip('.')}): {advice}"
        case ssl.SSLError():
            detail = (error.reason or "closed").lower().replace("_", " ")
            return f"TLS failed ({detail}): is that a TLS port, and does it want a client certificate?"
        case ConnectionResetError() if broker.tls:
            return "it hung up during the TLS handshake: is that a TLS port?"
        case OSError(strerror=str(detail)):
            return detail.lower()
        case _:
            return str(error) or type(error).__name__


def closed_unanswered(broker: Broker) -> str:
    if broker.tls:
        return "it hung up after TLS with no MQTT answer: does it want a client certificate (--cert, --key)?"
    return "it hung up with no MQTT answer: it is not an MQTT server, or it needs mqtts:// or ws://"


def credentials_refused(broker: Broker) -> str:
    if broker.username is None:
        return "it wants credentials: put USER@ before the host, with the password in " + PASSWORD_VARIABLE
    if broker.password is None:
        return f"it refused the credentials: no password was given; set {PASSWORD_VARIABLE}"
    return "it refused the credentials: check the user name and password"
