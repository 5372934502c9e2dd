"""Stand-ins for the cloud services, in process and on loopback only.

They are as strict as the services are documented to be, and add what emulators lack: TLS,
verified tokens, limits, resume tokens and scripted faults. Start with `fixtures`, then `faults`.
"""
