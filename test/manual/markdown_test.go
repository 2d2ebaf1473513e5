package manual

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/russross/blackfriday/v2"
)

// page is what the checks need of a Markdown file.
type page struct {
	anchors map[string]bool
	links   []string
	blocks  []block
}

// block is a block of code. The line of an indented block, which has no fence, is 0.
type block struct {
	line           int
	language, text string
}

var (
	fence       = regexp.MustCompile("(?ms)^( *)```([^\n]*)\n(.*?)^ *```$")
	notInAnchor = regexp.MustCompile(`[^\pL\pN_ -]`)
)

// parsePage takes the fenced blocks out first, because blackfriday gives no line numbers and misreads fences in lists.
func parsePage(text string) page {
	p := page{anchors: map[string]bool{}}
	for _, match := range fence.FindAllStringSubmatchIndex(text, -1) {
		indent, language, code := text[match[2]:match[3]], text[match[4]:match[5]], text[match[6]:match[7]]
		code = strings.ReplaceAll("\n"+code, "\n"+indent, "\n")[1:]
		p.blocks = append(p.blocks, block{strings.Count(text[:match[0]], "\n") + 1, language, code})
	}
	parser := blackfriday.New(blackfriday.WithExtensions(blackfriday.Tables | blackfriday.FencedCode | blackfriday.NoIntraEmphasis | blackfriday.SpaceHeadings))
	parser.Parse([]byte(fence.ReplaceAllString(text, ""))).Walk(func(node *blackfriday.Node, isEntering bool) blackfriday.WalkStatus {
		switch {
		case !isEntering:
		case node.Type == blackfriday.Link, node.Type == blackfriday.Image:
			p.links = append(p.links, string(node.Destination))
		case node.Type == blackfriday.Heading:
			p.addAnchor(node)
		case node.Type == blackfriday.CodeBlock:
			p.blocks = append(p.blocks, block{text: string(node.Literal)})
		}
		return blackfriday.GoToNext
	})
	return p
}

// addAnchor names a heading as GitHub does. A repeated heading gets -1, -2 and so on.
func (p page) addAnchor(heading *blackfriday.Node) {
	var title strings.Builder
	heading.Walk(func(node *blackfriday.Node, _ bool) blackfriday.WalkStatus {
		title.Write(node.Literal)
		return blackfriday.GoToNext
	})
	first := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(title.String()), ""), " ", "-")
	anchor := first
	for repeat := 1; p.anchors[anchor]; repeat++ {
		anchor = fmt.Sprintf("%s-%d", first, repeat)
	}
	p.anchors[anchor] = true
}

func (f files) pages() map[string]page {
	pages := map[string]page{}
	for _, name := range f.named(".md") {
		pages[name] = parsePage(f[name])
	}
	return pages
}
