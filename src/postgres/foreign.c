/*
 * foreign.c
 *		Whether a source's rows are on other servers.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

#include "postgres/foreign.h"
#include "postgres/scan.h"

bool
foreign_is_read_by(const char *sql)
{
	List *relids;
	List *other_objects;
	bool has_row_security;
	ListCell *named;
	ListCell *cell;

	extract_query_dependencies((Node *) scan_analyze(sql), &relids, &other_objects,
							   &has_row_security);
	foreach(named, relids)
	{
		foreach(cell, find_all_inheritors(lfirst_oid(named), NoLock, NULL))
		{
			if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_FOREIGN_TABLE)
				return true;
		}
	}
	return false;
}
