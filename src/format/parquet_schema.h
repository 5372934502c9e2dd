/*
 * parquet_schema.h
 *		How each logical type is stored and annotated in Parquet.
 */
#ifndef RIVET_PARQUET_SCHEMA_H
#define RIVET_PARQUET_SCHEMA_H

#include "format/parquet_plain.h"
#include "format/thrift.h"
#include "row/plan.h"

/* The names below a list.  BigQuery takes any others for the fields of a record. */
#define PARQUET_LIST_NAME "list"
#define PARQUET_ELEMENT_NAME "element"

/* For a type that is neither a list nor a struct. */
extern ParquetType parquet_physical_type(const LogicalType *type);
extern int parquet_physical_width(const LogicalType *type);

/* Writes the list of the format's SchemaElements as field `id`. */
extern void parquet_schema_write(const RowPlan *plan, Thrift *thrift, int id);

#endif
