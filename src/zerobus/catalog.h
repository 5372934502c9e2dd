/*
 * catalog.h
 *		What Unity Catalog has under a table's name.
 */
#ifndef RIVET_ZEROBUS_CATALOG_H
#define RIVET_ZEROBUS_CATALOG_H

#include "row/logical.h"
#include "zerobus/client.h"

typedef struct CatalogTable
{
	LogicalType *columns; /* NULL if there is no such table */
	const char *id;		  /* tells it from another of its name */
	int64 age;			  /* milliseconds since its definition last changed */
	bool lacks_schema;
} CatalogTable;

/* Raises an error if Zerobus cannot write to what has the name. */
extern CatalogTable zerobus_catalog_table(const ZerobusClient *client, const char *name);

/* The query of our view of `log`, or NULL if the name is free.  Raises an error if it is not ours.
 */
extern const char *zerobus_catalog_view(const ZerobusClient *client, const char *name,
										const char *log);

#endif
