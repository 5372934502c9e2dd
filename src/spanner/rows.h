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
	int64 seq;		 /* of the last row that an earlier step has copied */

	/* Only for an incremental read. */
	Cursor *cursor;
	const RowColumn *cursor_column;
} SpannerRows;

typedef struct RowReader RowReader;

/* The caller ends the last page. */
extern RowReader *spanner_row_reader(const SpannerRows *rows);

/* Emits the rows that the stream has, and returns how many it read. */
extern int64 spanner_emit_rows(RowReader *reader, SpannerStream *stream);

extern void spanner_emit_change(RowReader *reader, const SpannerValue *values, RowOp op,
								uint64 position, int64 seq);

/*
 * For a caller that pulls: decodes in the current memory context, and emits nothing.  Returns NULL
 * for a row that is to be left out.
 */
extern Row *spanner_read_row(RowReader *reader, const SpannerValue *values);

#endif
