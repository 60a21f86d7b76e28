<!-- The jars that give the tests' Spark its Delta tables. The 4.2 is the pyspark version pinned in pyproject.toml. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>dayfold</groupId>
  <artifactId>test-jars</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>io.delta</groupId>
      <artifactId>delta-spark_4.2_2.13</artifactId>
      <version>4.4.1</version>
    </dependency>
  </dependencies>
</project>
