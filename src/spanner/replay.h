/*
 * replay.h
 *		From a table's change records to whole rows.
 */
#ifndef RIVET_SPANNER_REPLAY_H
#define RIVET_SPANNER_REPLAY_H

#include "spanner/change_stream.h"
#include "spanner/rows.h"

/* How a source reads its table.  Its columns include the primary key. */
typedef struct TableQuery
{
	const RowSchema *schema;
	const char *sql; /* ends where a condition can follow */
	List *params;
	bool has_where;
} TableQuery;

/* Emits the changes committed after `after`. */
extern void spanner_replay(const ChangeStream *stream, Followed *followed, const TableQuery *query,
						   const SpannerRows *rows, TimestampTz after);

#endif
