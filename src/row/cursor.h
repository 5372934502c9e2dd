/*
 * cursor.h
 *		Incremental reading by a cursor column: which rows are new, and where the bookmark stops.
 */
#ifndef RIVET_CURSOR_H
#define RIVET_CURSOR_H

#include "datatype/timestamp.h"

#include "row/cursor_value.h"
#include "row/source.h"

typedef struct Cursor Cursor;

/* The cursor's type, checked against "lookback" and the bookmark; and the state that records it. */
extern CursorType cursor_column_type(const SourceSpec *spec, const RowColumn *column,
									 const Bookmark *from);
extern char *cursor_initial_state(const CursorType *type);

/* The bookmark's value, or else "initial_value". */
extern CursorValue cursor_start(const SourceSpec *spec, const CursorType *type,
								const Bookmark *from);

/*
 * Starts from the request's bookmark, or else from "initial_value".  `column` is the cursor column
 * as describe() gave it.  `read_time` is the snapshot's time by the source's clock.  `in_order`
 * says that values are known to rise in commit order, so that "lookback" defaults to none.
 */
extern Cursor *cursor_begin(const SourceSpec *spec, ReadRequest *request, const RowColumn *column,
							TimestampTz read_time, bool in_order);

/*
 * The value that rows must exceed, or NULL for all rows.  Times are in RFC 3339, in UTC with a "Z"
 * and with every digit; dates are YYYY-MM-DD.
 */
extern const char *cursor_lower_bound(const Cursor *cursor);

/*
 * Whether to emit the row, whose key values must be in place.  Sets row->unsettled.  A NULL value
 * is sent by every run, or fails the run if that would repeat the row.
 */
extern bool cursor_admit(Cursor *cursor, const CursorValue *value, Row *row);

/* Settles no value past `limit`, and none at all if that is NULL.  Call before the first row. */
extern void cursor_settle_up_to(Cursor *cursor, const CursorValue *limit);

/* After the last row: sets request->next. */
extern void cursor_end(Cursor *cursor);

/* Sets the value as a user gave it, having checked it against the cursor's type if that is known.
 */
extern void cursor_move_by_hand(const SourceSpec *spec, Bookmark *bookmark, const char *value);

/* For a query with LIMIT. */
pg_noreturn extern void cursor_refuse_limit(void);

#endif
