"""Conversion of data frames, arrays and lists to Arrow columns, before type inference."""
