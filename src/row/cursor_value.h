/*
 * cursor_value.h
 *		Values of a cursor column: their order, and their form in a bookmark.
 */
#ifndef RIVET_CURSOR_VALUE_H
#define RIVET_CURSOR_VALUE_H

#include "datatype/timestamp.h"
#include "fmgr.h"

/* A value in the type that describe() gave the column. */
typedef struct CursorValue
{
	Datum datum;
	bool isnull;
	int nanos; /* 0 to 999, past a timestamp's microsecond */
} CursorValue;

typedef struct CursorType
{
	const char *column;
	Oid typid; /* never a domain */
	Oid collation;
	char category;
	int16 length;
	bool by_value;
	FmgrInfo *compare;

	/* A remote source's strings sort as UTF-8 bytes, and its times have no zone but UTC. */
	bool remote;
} CursorType;

/* Raises an error if the type of `column` has no order. */
extern CursorType cursor_type(const char *column, Oid typid, Oid collation, bool remote);

/* Whether its values are times or dates. */
extern bool cursor_type_has_clock(const CursorType *type);

/* `value` is not NULL, and exceeds a `bound` that is. */
extern bool cursor_value_exceeds(const CursorType *type, const CursorValue *value,
								 const CursorValue *bound);

/* Copies `value` into `greatest`, in `context`, if it exceeds that and can be a bookmark. */
extern void cursor_value_raise(const CursorType *type, CursorValue *greatest,
							   const CursorValue *value, MemoryContext context);

/* The least value that a clock anywhere gives the column at that time. */
extern CursorValue cursor_value_at(const CursorType *type, TimestampTz time);

/* A finite value less a job's "lookback", which cursor_check_lookback() has found to fit. */
extern CursorValue cursor_value_look_back(const CursorType *type, const CursorValue *value,
										  const char *lookback);
extern bool cursor_lookback_is_zero(const char *lookback);
extern void cursor_check_lookback(const CursorType *type, const char *lookback);

/* False for NULL and NaN, and for infinity, past which no bookmark could ever move. */
extern bool cursor_value_can_be_bookmark(const CursorType *type, const CursorValue *value);

/* Takes what users type; `origin` names it in errors.  NULL and -infinity give NULL. */
extern CursorValue cursor_value_parse(const CursorType *type, const char *text, const char *origin);

/* The same text under any settings, with every digit; NULL for NULL. */
extern char *cursor_value_format(const CursorType *type, const CursorValue *value);

#endif
