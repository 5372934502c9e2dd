/*
 * catalog.h
 *		Access to the tables in schema "rivet".
 */
#ifndef RIVET_CATALOG_H
#define RIVET_CATALOG_H

#include "nodes/pg_list.h"

/*
 * Runs one fixed statement as the extension's owner, on the latest committed data.  Parameters and
 * results are text or NULL; the result is a list of rows, each an array of strings.  The statement
 * is a literal, by whose address the process keeps its plan.
 */
#define catalog_query(sql, ...)                                                                    \
	catalog_execute("" sql, (const char *[]){__VA_ARGS__},                                         \
					lengthof(((const char *[]){__VA_ARGS__})))

/* A statement without parameters is taken to be DDL, and is not kept. */
extern List *catalog_execute(const char *sql, const char **params, int nparams);

/* The first row of a result, or NULL. */
static inline char **
catalog_first(List *rows)
{
	return rows != NIL ? linitial(rows) : NULL;
}

/* The first value of each row. */
extern List *catalog_column(List *rows);

extern char *catalog_int(int64 value);

#endif
