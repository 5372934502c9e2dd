/*
 * names.h
 *		What Zerobus allows as a name.  A full name has its parts joined by dots, and no quotes.
 */
#ifndef RIVET_ZEROBUS_NAMES_H
#define RIVET_ZEROBUS_NAMES_H

#define ZEROBUS_MAX_NAME 255

/* "catalog.schema.table" in lower case, as Unity Catalog keeps it; NULL if the text is not that. */
extern char *zerobus_parse_table_name(const char *text);

/* A table's schema, or a schema's catalog. */
extern char *zerobus_parent_name(const char *full_name);

/* For a statement. */
extern char *zerobus_quote(const char *full_name);

/* For TypeSystem. */
extern const char *zerobus_column_name(const char *name);
extern const char *zerobus_fold_name(const char *name);

#endif
