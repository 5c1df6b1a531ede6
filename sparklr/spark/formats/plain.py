from sparklr.spark.formats.opened import TextRows as PlainCsv

__all__ = ["PlainCsv"]
