/*
 * ddl.h
 *		Making a table and its view what the plan needs them to be.
 *
 * Statements follow from what the catalog has now.  So whatever a lost reply, a failed run, another
 * job or a person has done already is not done again.
 */
#ifndef RIVET_ZEROBUS_DDL_H
#define RIVET_ZEROBUS_DDL_H

#include "zerobus/catalog.h"
#include "zerobus/table.h"

/* Whether anything must change.  If so and there is no warehouse, raises an error with the DDL. */
extern bool zerobus_ddl_is_needed(const ZerobusTable *table, CatalogTable found);

/* The statements that zerobus_ddl_apply() would run now, in UTF-8. */
extern List *zerobus_ddl_statements(const ZerobusTable *table);

/* Makes the changes, and returns the table once the catalog shows them. */
extern CatalogTable zerobus_ddl_apply(const ZerobusTable *table);

#endif
