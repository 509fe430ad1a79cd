"""The stages of a step. A stage's module has its task, its record types and the function that the driver calls.

In order: `staging`, `verify_input`, `survey`, `split` (once for each level), `root_scores`, and then, called by
`write_result`: `gather`, `numbering`, `write_pixels`, `write_table` and `write_summary`. `write_series` follows the
last step of a series. The other modules are helpers of these.
"""
