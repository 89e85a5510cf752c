"""The record: schema, journal and metric views."""
