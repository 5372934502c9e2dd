/*
 * rows.h
 *		From a stream's values to the rows that a read asks for.
 */
#ifndef RIVET_SPANNER_ROWS_H
#define RIVET_SPANNER_ROWS_H

#include "row/cursor.h"
#include "spanner/stream.h"

typedef struct SpannerRows
{
	ReadRequest *request;
	const SpannerType *row_type;
	int64 page_size; /* 0 for one page */

	/* Only for an incremental read. */
	Cursor *cursor;
	const RowColumn *cursor_column;
} SpannerRows;

/* Emits the stream's rows to its end. */
extern void spanner_emit_rows(const SpannerRows *rows, SpannerStream *stream);

typedef struct RowReader RowReader;

/* For changes, which are emitted one by one.  The caller ends the last page. */
extern RowReader *spanner_row_reader(const SpannerRows *rows);
extern void spanner_emit_change(RowReader *reader, const SpannerValue *values, RowOp op,
								uint64 position, int64 seq);

/*
 * For a caller that pulls: decodes in the current memory context, and emits nothing.  Returns NULL
 * for a row that is to be left out.
 */
extern Row *spanner_read_row(RowReader *reader, const SpannerValue *values);

#endif
