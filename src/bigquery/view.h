/*
 * view.h
 *		The view that shows a change log's current state.
 */
#ifndef RIVET_BIGQUERY_VIEW_H
#define RIVET_BIGQUERY_VIEW_H

#include "bigquery/table.h"

typedef struct BigQueryView BigQueryView;

/* NULL if the view is as it should be.  Raises an error if something else has its name. */
extern BigQueryView *bigquery_view_plan(const BigQueryTable *log);

/* Creates or replaces it.  The log must have its columns by now. */
extern void bigquery_view_apply(const BigQueryTable *log, const BigQueryView *view);

/* The statement that would do the same, in UTF-8. */
extern char *bigquery_view_statement(const BigQueryTable *log, const BigQueryView *view);

#endif
