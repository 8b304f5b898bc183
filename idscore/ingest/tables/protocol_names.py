"""IANA's protocol numbers, under the names that Zeek, Suricata and Argus use."""

# In order of protocol number, from 0. "/" separates aliases, and "-" is a number without a name.
_NAMES_BY_NUMBER = """
    hopopt/ip icmp igmp ggp ipip/ip-in-ip/ipv4/ipnip/ipencap st/st2 tcp cbt egp igp bbn-rcc/bbn-rcc-mon
    nvp/nvp-ii pup argus emcon xnet chaos udp/rtp/rtcp/udt mux dcn/dcn-meas hmp prm xns-idp trunk-1 trunk-2
    leaf-1 leaf-2 rdp irtp iso-tp4 netblt mfe-nsp merit-inp dccp/sep 3pc idpr xtp ddp idpr-cmtp tp++ il ipv6
    sdrp ipv6-route ipv6-frag idrp rsvp gre dsr/mhrp bna esp ah i-nlsp swipe narp mobile tlsp skip
    ipv6-icmp/icmpv6/icmp6 ipv6-nonxt/ipv6-no ipv6-opts - cftp - sat-expak kryptolan rvd ippc - sat-mon visa
    ipcv cpnx cphb/rspf wsn pvp br-sat-mon sun-nd wb-mon wb-expak iso-ip vmtp secure-vmtp vines ttp
    nsfnet-igp dgp tcf eigrp ospf/ospfigp sprite-rpc larp mtp ax.25 - micp scc-sp etherip encap - gmtp ifmp
    pnni pim aris scps qnx a/n ipcomp snp compaq-peer ipx-in-ip/ipx-n-ip vrrp pgm - l2tp ddx iatp stp srp
    uti smp sm ptp isis fire crtp crudp sscopmce/sccopmce iplt sps pipe sctp fc rsvp-e2e-ignore
    mobility-header udplite mpls-in-ip manet hip shim6 wesp rohc ethernet
"""
# Argus names some UDP flows by their payload, such as rtp. ipip is 94 in Argus, but 4 in every other tool.
PROTOCOL_NUMBERS = {
    name: protocol_number
    for protocol_number, names in enumerate(_NAMES_BY_NUMBER.split())
    for name in names.split("/" if names != "a/n" else " ")
    if name != "-"
}

UNNUMBERED_PROTOCOLS = {
    "arp", "rarp", "llc", "lldp", "ipx", "ipx/spx", "decnet", "loop", "man", "unknown", "unknown_transport",
    "other", "*", "any", "unas", "zero", "pri-enc", "ib", "aes-sp3-d",
}  # fmt: skip
"""Non-IP protocols, and the placeholders that meters write for an unidentified protocol."""
