"""The flow meter: from packet captures to flow records. `flow_meter.FlowMeter` is the entry point."""
