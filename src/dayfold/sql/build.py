"""Import `Value` from dayfold.sql."""

from dayfold.sql.dialect import Value as Value
