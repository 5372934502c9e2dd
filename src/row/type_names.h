/*
 * type_names.h
 *		Types as users write them in a sink's "columns".
 */
#ifndef RIVET_TYPE_NAMES_H
#define RIVET_TYPE_NAMES_H

#include "row/logical.h"

/*
 * A service lists its own names, and ends the list with a NULL name.  A type's first entry is the
 * name that we use.  Users may also write the usual synonyms, and PostgreSQL's names.
 */
typedef struct NamedType
{
	const char *name;
	LogicalType type;
} NamedType;

/* LOGICAL_UNSUPPORTED if there is no such name. */
extern LogicalType *type_names_find(const NamedType *names, const char *name);

extern const char *type_names_print(const NamedType *names, const TypeSystem *system,
									const LogicalType *type);

/* Also reads ARRAY<type>, and NUMERIC(p, s) if the service has a max_precision. */
extern LogicalType *type_names_parse(const NamedType *names, const TypeSystem *system,
									 const char *text, const char *column);

#endif
