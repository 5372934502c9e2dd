/*
 * import.h
 *		IMPORT FOREIGN SCHEMA.
 */
#ifndef RIVET_FDW_IMPORT_H
#define RIVET_FDW_IMPORT_H

#include "nodes/parsenodes.h"

/* Returns the text of a CREATE FOREIGN TABLE for each table and view. */
extern List *import_schema(ImportForeignSchemaStmt *statement, Oid server);

#endif
