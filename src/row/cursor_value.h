/*
 * cursor_value.h
 *		Values of a cursor column: their order, and their form in a bookmark.
 */
#ifndef RIVET_CURSOR_VALUE_H
#define RIVET_CURSOR_VALUE_H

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

/* Neither value is NULL. */
extern int cursor_value_compare(const CursorType *type, const CursorValue *a, const CursorValue *b);

/* False for NULL and NaN, and for an infinite number, past which no bookmark could ever move. */
extern bool cursor_value_can_be_bookmark(const CursorType *type, const CursorValue *value);

/* Takes what users type; `origin` names it in errors.  A time of -infinity gives NULL. */
extern CursorValue cursor_value_parse(const CursorType *type, const char *text, const char *origin);

/* The same text under any settings, with every digit; NULL for NULL. */
extern char *cursor_value_format(const CursorType *type, const CursorValue *value);

#endif
