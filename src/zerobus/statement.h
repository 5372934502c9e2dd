/*
 * statement.h
 *		Running statements on a SQL warehouse.  Statements are in UTF-8.
 */
#ifndef RIVET_ZEROBUS_STATEMENT_H
#define RIVET_ZEROBUS_STATEMENT_H

#include "zerobus/client.h"

typedef struct StatementFailure
{
	int sqlstate;
	const char *detail;
} StatementFailure;

/*
 * Waits for the outcome, which is NULL for success.  Raises an error if there is none to be had.  A
 * statement whose reply was lost is sent again, and may then fail because it has taken effect.
 */
extern const StatementFailure *zerobus_execute(const ZerobusClient *client, const char *sql);

/* A query's few rows, each a List of texts or NULLs.  Raises an error if it fails. */
extern List *zerobus_query(const ZerobusClient *client, const char *sql);

/* The statements as a person would run them, in the server's encoding. */
extern const char *zerobus_script(List *statements);

/* Raises an error unless the warehouse is there for this principal.  Does not start it. */
extern void zerobus_check_warehouse(const ZerobusClient *client);

#endif
