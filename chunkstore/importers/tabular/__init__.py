"""Tables by way of Arrow: Arrow and Parquet files, and what every table format shares."""
