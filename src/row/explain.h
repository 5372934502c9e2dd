/*
 * explain.h
 *		The findings of rivet_check() that several sources or sinks share.
 */
#ifndef RIVET_EXPLAIN_H
#define RIVET_EXPLAIN_H

#include "row/plan.h"
#include "row/source.h"

extern void explain_column(const RowColumn *from, const char *name, const char *type);
extern void explain_plan(const RowPlan *plan);

/* A statement, in UTF-8, that the run would have a service carry out; or NULL. */
extern void explain_remote_ddl(const char *sql);

/* Warns of rows that the cursor would miss whatever the source. */
extern void explain_cursor(const SourceSpec *spec, const ReadRequest *request);

/* For a source that nothing else protects from late commits. */
extern void explain_no_lookback(void);

/* `remedy` is a sentence. */
extern void explain_cursor_index(const char *column, bool has_index, const char *remedy);

#endif
