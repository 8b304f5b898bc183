"""IP protocol numbers, TCP flags, ICMP message pairs and well-known service ports."""

import numpy as np

ICMP, IPIP, TCP, UDP, IP6IP, GRE, ICMP6, SCTP = 1, 4, 6, 17, 41, 47, 58, 132
HOP_BY_HOP, ROUTING, FRAGMENT, AUTHENTICATION, NO_NEXT_HEADER, DESTINATION_OPTIONS = 0, 43, 44, 51, 59, 60

FIN, SYN, RST, PSH, ACK, URG = 1, 2, 4, 8, 16, 32

_ICMP_EXCHANGES = (
    {8: 0, 10: 9, 13: 14, 15: 16, 17: 18},
    {128: 129, 130: 131, 133: 134, 135: 136, 139: 140, 144: 145},
)
"""Request type to reply type, for ICMP and ICMPv6: the pairs of the Community ID specification."""

ICMP_COUNTERPART = np.full((2, 256), -1, np.int16)
"""Indexed by [is ICMPv6, type]: the type used in the opposite direction, or -1 for a one-way message."""
ICMP_IS_REQUEST = np.zeros((2, 256), np.bool_)
for _family, _exchanges in enumerate(_ICMP_EXCHANGES):
    for _request, _reply in _exchanges.items():
        ICMP_COUNTERPART[_family, [_request, _reply]] = _reply, _request
        ICMP_IS_REQUEST[_family, _request] = True

IS_SERVICE_PORT = np.zeros(65536, np.bool_)
"""Indexed by port: whether servers listen on it. Orients a flow whose handshake was not captured."""
IS_SERVICE_PORT[1:1024] = True
IS_SERVICE_PORT[[20, 68, 546]] = False  # Source ports of FTP data connections and DHCP clients.
IS_SERVICE_PORT[[1080, 1194, 1433, 1521, 1723, 1812, 1883, 2049, 3128, 3306, 3389, 3478, 5060]] = True
IS_SERVICE_PORT[[5222, 5223, 5228, 5432, 5672, 5900, 5985, 5986, 6379, 6443, 6667, 8000, 8080]] = True
IS_SERVICE_PORT[[8443, 8883, 9092, 9200, 11211, 27017]] = True
