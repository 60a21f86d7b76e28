"""Apache Spark with Delta tables, through a classic session or Spark Connect."""
