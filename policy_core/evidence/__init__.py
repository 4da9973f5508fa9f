"""Convert exact counts to weighted evidence: click-delay correction and exponential discounting."""
