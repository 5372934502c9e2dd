/*
 * show.h
 *		Rows and keys as JSON objects of texts, for people to read.
 */
#ifndef RIVET_SHOW_H
#define RIVET_SHOW_H

#include "fmgr.h"
#include "lib/stringinfo.h"

#include "row/row.h"

/* Prints a value of the schema the same way whatever the session's time zone.  NULL for NULL. */
extern FmgrInfo *show_printers(const RowSchema *schema);
extern const char *show_value(FmgrInfo *printers, const Row *row, int column);

/* Long values are cut, and a wide row loses its last columns, but never the one named `culprit`. */
extern char *show_row(const RowSchema *schema, const Row *row, const char *culprit);
extern char *show_texts(const RowSchema *schema, const char *const *texts, const char *culprit);

/* Appends "name":"text" to the members of an object. */
extern void show_member(StringInfo members, const char *name, const char *text);

#endif
