/*
 * types.h
 *		Delta's types, as far as Zerobus writes them.
 */
#ifndef RIVET_ZEROBUS_TYPES_H
#define RIVET_ZEROBUS_TYPES_H

#include "net/json.h"
#include "row/logical.h"

extern const TypeSystem zerobus_types;

/* The "columns" of a table in Unity Catalog, in the order of their positions. */
extern LogicalType *zerobus_columns_from_json(const json_t *columns);

/* As DDL writes it. */
extern const char *zerobus_type_sql(const LogicalType *type);

#endif
