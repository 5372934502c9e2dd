/*
 * selection.h
 *		A Spanner source, and the queries that ask for its rows.
 */
#ifndef RIVET_SPANNER_SELECTION_H
#define RIVET_SPANNER_SELECTION_H

#include "spanner/change_stream.h"
#include "spanner/pool.h"

#define SPANNER_DEFAULT_BATCH_SIZE 1000

typedef struct SpannerSource
{
	Source base;
	List *params;
	int64 batch_size;
	SpannerReadOptions options;

	/* Set by spanner_describe(). */
	SpannerClient *client;
	SpannerDialect dialect;
	SpannerTable *table; /* NULL for a query */
	const char *columns; /* the select list; NULL for all */
	const SpannerType *row_type;
	RowSchema *schema;

	/* From the feed of a cdc job, which also describes the source. */
	const ChangeStream *stream;
	Followed *followed;

	bool was_too_slow; /* an earlier try of this read has outlasted its snapshot */
} SpannerSource;

/* Some of a source's rows.  A copy can be narrowed without changing the original. */
typedef struct SpannerSelection
{
	const SpannerSource *source;
	SpannerRows rows;
	const char *filter; /* beside the job's "where"; or NULL */
	List *params;
} SpannerSelection;

extern bool spanner_names_bookmark(const SourceSpec *spec, SpannerDialect dialect);
extern void spanner_describe(SpannerSource *source, SpannerClient *client, SpannerDialect dialect);

/* The query for all of the source's rows. */
extern const char *spanner_source_sql(const SpannerSource *source);

extern SpannerSelection *spanner_select_all(const SpannerSource *source, ReadRequest *request);
extern void spanner_select_where(SpannerSelection *selection, const char *condition);

/* Adds a parameter, under a free name, and returns how SQL refers to it. */
extern char *spanner_select_param(SpannerSelection *selection, const SpannerParam *param);

/* Starts the cursor of an incremental read, which gives @bookmark its value. */
extern void spanner_select_cursor(SpannerSelection *selection, TimestampTz read_time);

/* Has Spanner leave out the rows that the cursor would. */
extern void spanner_select_past_bookmark(SpannerSelection *selection);

/* Binds the selection's parameters to any SQL. */
extern SpannerQuery spanner_select_bind(const SpannerSelection *selection, const char *sql,
										bool plan_only);
extern SpannerQuery spanner_select_query(const SpannerSelection *selection, bool plan_only);

/* Emits the rows from one stream. */
extern void spanner_select_emit(const SpannerSelection *selection, bool plan_only);

/* The `columns` of the row that has `skip` rows before it in `order`; or NULL. */
extern const SpannerValue *spanner_select_nth(const SpannerSelection *selection,
											  const char *columns, const char *order, int64 skip,
											  const SpannerType **row_type);

#endif
